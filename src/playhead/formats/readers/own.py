NAME = "own"


def recognises(data):
    return False
