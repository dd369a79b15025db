"""The job `infer`: hide some labels, attack, and score the attack against the hidden labels.

job.py runs it and saves its tables, findings.py has its figures, and page.py its report.
"""
