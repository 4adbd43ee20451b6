NAME = "langfuse"


def recognises(data):
    return False
