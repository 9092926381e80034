"""Learns what benign tumours look like, and flags the others: python -m examples.find_outliers"""

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from genfast.sklearn import SVDD

table, is_benign = load_breast_cancer(return_X_y=True, as_frame=True)
known, new, known_benign, new_benign = train_test_split(table, is_benign, random_state=0)

detector = make_pipeline(StandardScaler(), SVDD(random_state=0)).fit(known[known_benign == 1])
scores = detector.decision_function(new)

print(new.assign(score=scores).nsmallest(5, "score")[["mean radius", "mean texture", "score"]])
print(f"ROC AUC: {roc_auc_score(new_benign, scores):.3f}")
