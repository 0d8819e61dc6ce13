def getVersion():
    return 12, 9
