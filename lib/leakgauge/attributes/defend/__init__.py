"""The job `defend`: changes to a graph, and the search for the most useful one that is enough.

A *remedy* is a kind of change, such as hiding friendships. A *level* is a remedy at one strength,
and a *release* is the graph as a level would publish it.

| modules | what they do |
| --- | --- |
| job.py, search.py | run the job, and choose the levels to try |
| remedies.py, marks.py | list the remedies, and give them their randomness |
| blend.py, groups.py, dealing.py | the remedy `blend` |
| trials.py | makes each level's release, or reads a copy (copies.py), and has it judged |
| telltales.py, copy_checks.py | look for what gives rows away, though no attack would see it |
| judge.py, attacks.py | attack a release in every way |
| utility.py, uses.py | measure what a release is still good for |
| publishing.py, writing.py | write a release, and audit it as written |
| history.py, stored_groups.py | remember a release in the ledger |
| sketch.py, hubs.py | know its graph again |
| findings.py, page.py | the summary and the report |
"""
