NAME = "maester"


def recognises(data):
    return False
