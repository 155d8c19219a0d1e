# A file of the first released format, with every key of a vote. It must keep loading: never edit it.
type: vote
member: string:capwords
samples: 3
key: builtins:len
limit: 1
verbosity_level: -1
