"""Questions: read them, and answer one."""

from functools import partial
from typing import Any

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages
from runbell.api.access import Call, needs
from runbell.api.inputs import Input, Query
from runbell.api.pages import Page, Paging
from runbell.core.durable import questions
from runbell.core.durable.views import Question
from runbell.core.store import durable_records

router = Router()


class QuestionQuery(Paging):
    status: durable_records.QuestionStatus | None = None


class Answer(Input):
    value: Any = Field(description="Any JSON, or one of the question's `choices` if it has them.")


@router.get("/v1/questions")
def list_questions(call: Call, query: Query[QuestionQuery]) -> Page[Question]:
    """List the questions that runs have asked."""
    start = pages.position(call, query.cursor)
    found, following = questions.page(call.engine, call.workspace, query.status, query.limit, start)
    return pages.page(call, found, following, partial(Question.of, call.engine))


@router.get("/v1/questions/<id>")
def get_question(call: Call, id: str) -> Question:
    """Read a question."""
    return Question.of(call.engine, questions.get(call.engine, call.workspace, id))


@router.post("/v1/questions/<id>/answer", security=needs("approve"))
def answer_question(call: Call, id: str, body: Answer) -> Question:
    """Answer a question, and so have its run go on. The first answer wins."""
    item = questions.get(call.engine, call.workspace, id)
    return Question.of(call.engine, questions.answer(call.engine, item, body.value, by=call.by))
