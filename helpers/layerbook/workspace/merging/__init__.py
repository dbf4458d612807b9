"""Three-way merge of lessons, without file access.

`base` is the shipped version that a learner started from, `local` is the learner's copy, and
`upstream` is the new shipped version.
"""
