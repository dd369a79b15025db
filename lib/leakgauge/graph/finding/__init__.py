"""Who is this row? Finding users in a graph whose ids have been replaced.

`find_users` in audit.py takes the attacker's knowledge from one graph, and searches another that
may have been changed. rows.py reads what either shows of each user, and clues.py draws what the
attacker knows. The attacks are in lookup.py and spreading.py. job.py and page.py are `reidentify`
for a graph.
"""
