import numpy as np
import polars as pl

import foldwise as fw


def test_full_batch_fit_does_not_merge_rows_that_differ_only_in_text():
    rng = np.random.default_rng(0)
    words = ["late", "broken", "refund", "quick", "lovely", "parcel", "order", "again", "shop", "thanks"]
    texts = [" ".join(rng.choice(words, 7)) for _ in range(300)]
    y = np.array(["refund" in text for text in texts])
    X = pl.DataFrame({"review": texts})
    model = fw.NetClassifier(hidden=(4,), trainer=fw.Backprop(batch_size=300), random_state=0).fit(X, y)
    assert model.score(X, y) > 0.95
