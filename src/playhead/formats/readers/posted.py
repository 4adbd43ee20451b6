NAME = "posted"


def recognises(data):
    return False
