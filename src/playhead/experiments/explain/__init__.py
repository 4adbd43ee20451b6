"""Find the cause of a change in behaviour, by experiment.

The *subject* is the record to explain. Its *recipe* is everything but the input that shaped its answer, and its
*siblings* are other calls that were made with the old recipe. A *part* is one difference between the old and the new
recipe, or one *passage* of the subject's input. An *arm* is the set of parts that are on in a trial: changes that are
made, and passages that are as in the subject. A *trigger* is a passage at fault. *Drift* is a model that got worse.

`playhead.explainer` starts an `Investigation`. `recipes` and `passages` list the parts, `search` chooses arms from the
`posterior`, and `grading` passes or fails each answer. `state.judge` gives the verdict, and `report` puts it in words.
"""
