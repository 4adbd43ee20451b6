"""Experiments: live calls that are made from records, and what they show.

A *trial* is one such call with the scores of its answer. `request` builds the call from a record and some changes,
`target` decides where it goes, and `cost` estimates it. `runner` sends and scores it within the caps. `replay`,
`workbench`, `explain` and `impact` choose the trials and draw the verdict, and `findings` stores the results.
"""
