NAME = "otlp"


def recognises(data):
    return False
