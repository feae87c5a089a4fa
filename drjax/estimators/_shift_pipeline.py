"""A pipeline that transforms the target as well."""

from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline

from drjax.typing import Labels, Rows, Scalar, Vector


class ShiftPipeline(Pipeline):
    """A `Pipeline` whose `fit` takes a raw `X_target` and sends it through the transformers fitted on the source."""

    steps: list[tuple[str, Any]]

    def fit(
        self,
        X: Rows,
        y: Labels | None = None,
        *,
        X_target: Rows | None = None,
        sample_weight: Scalar | Vector | None = None,
        target_weight: Scalar | Vector | None = None,
        groups: Vector | None = None,
        **params: Any,
    ) -> Self:
        name, last = self.steps[-1]
        given = {"X_target": X_target, "sample_weight": sample_weight, "target_weight": target_weight, "groups": groups}
        last_params = {key: value for key, value in given.items() if value is not None}
        prefix = f"{name}__"
        last_params |= {key.removeprefix(prefix): params.pop(key) for key in list(params) if key.startswith(prefix)}
        # A last step that does nothing lets one pipeline fit any number of transformers, and refuse unknown keywords.
        head = Pipeline([*self.steps[:-1], (name, "passthrough")], memory=self.memory, verbose=self.verbose)
        X = head.fit_transform(X, y, **params)
        self.steps = [*head.steps[:-1], self.steps[-1]]
        if last_params.get("X_target") is not None:
            last_params["X_target"] = head.transform(last_params["X_target"])
        if last not in (None, "passthrough"):
            last.fit(X, y, **last_params)
        return self

    def predict_interval(self, X: Rows, alpha: float = 0.1) -> np.ndarray:
        return self[-1].predict_interval(self._transformed(X), alpha)

    def predict_set(self, X: Rows, alpha: float = 0.1, *, per_class: bool = True) -> np.ndarray:
        return self[-1].predict_set(self._transformed(X), alpha, per_class=per_class)

    def _transformed(self, X: Rows) -> Rows:
        return self[:-1].transform(X) if len(self.steps) > 1 else X
