NAME = "vcrpy"


def recognises(data):
    return False
