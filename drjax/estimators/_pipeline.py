"""A pipeline that transforms the target as well."""

from typing import Any, Self

from sklearn.pipeline import Pipeline


class ShiftPipeline(Pipeline):
    """A `Pipeline` whose `fit` takes a raw `X_target` and sends it through the transformers fitted on the source."""

    steps: list[tuple[str, Any]]

    def fit(self, X: Any, y: Any = None, *, X_target: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        last = self.steps[-1][0]
        own = {
            name.removeprefix(f"{last}__"): params.pop(name) for name in list(params) if name.startswith(f"{last}__")
        }
        X_target = own.pop("X_target", X_target)
        if len(self.steps) > 1:
            head = Pipeline(self.steps[:-1], memory=self.memory, verbose=self.verbose)
            X = head.fit_transform(X, y, **params)
            X_target = None if X_target is None else head.transform(X_target)
            self.steps = [*head.steps, self.steps[-1]]
        given = {"X_target": X_target, "sample_weight": sample_weight}
        self.steps[-1][1].fit(X, y, **({name: value for name, value in given.items() if value is not None} | own))
        return self

    def predict_interval(self, X: Any, alpha: float = 0.1) -> Any:
        return self[-1].predict_interval(self._transformed(X), alpha)

    def predict_set(self, X: Any, alpha: float = 0.1) -> Any:
        return self[-1].predict_set(self._transformed(X), alpha)

    def _transformed(self, X: Any) -> Any:
        return self[:-1].transform(X) if len(self.steps) > 1 else X
