NAME = "fixtures"


def recognises(data):
    return False
