# The base's addresses for the two Services.
base: {db: "", cache: ""}
# How long the pod goes on with its lookups after SIGTERM.
secondsWhileStopping: 4
