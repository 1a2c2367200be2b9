# The base's addresses for the two Services.
base: {db: "", cache: ""}
# How many more rounds of lookups, five a second, the pod makes after SIGTERM.
roundsWhileStopping: 20
