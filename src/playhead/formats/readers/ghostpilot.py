NAME = "ghostpilot"


def recognises(data):
    return False
