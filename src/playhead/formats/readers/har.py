NAME = "har"


def recognises(data):
    return False
