"""Find the cause of a change in behaviour, by experiment.

The *subject* is the record to explain. Its *recipe* is everything but the input that shaped its answer, and its
*siblings* are other calls that were made with the old recipe. A *part* is one difference between the old and the new
recipe. An *arm* is the set of parts that are new in a trial. *Drift* is a model that got worse with no such change.

`run` starts an `Investigation`. `recipes` lists the parts, `search` chooses arms from the `posterior`, and `grading`
passes or fails each answer. `state.judge` gives the verdict, and `report` puts it into words.
"""
