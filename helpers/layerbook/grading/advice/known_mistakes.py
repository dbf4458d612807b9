"""Matches an answer's results against those of the mistakes that its exercise lists."""

from functools import partial

from layerbook.grading.call_result import call_on_copies
from layerbook.grading.context import GradingContext
from layerbook.grading.mistakes import Advice


def match_known_mistake(context: GradingContext) -> Advice | None:
    """Return the advice of the listed mistake that matches the answer on the most cases."""
    best_advice, best_match_count = None, 0
    for mistake in context.task.mistakes:
        run, match_count, explains_failure = partial(call_on_copies, mistake.answer), 0, False
        for index, (case, actual) in enumerate(zip(context.cases, context.actual, strict=True)):
            candidate = run(case)
            is_match = context.task.compare_results(actual, candidate)
            match_count += is_match
            # If the listed mistake raises, another implementation of it may behave differently.
            # Such a case is therefore ignored, unless the error messages are equal.
            if not candidate.error or str(candidate.error) == str(actual.error):
                if not is_match:
                    break
                explains_failure |= index in context.failed_indices
        else:
            is_better = explains_failure and match_count > best_match_count
            if is_better and context.matches_on_shuffled_cases(run):
                best_advice, best_match_count = Advice(mistake.key, mistake.advice), match_count
    return best_advice
