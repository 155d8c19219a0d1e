import pytest

from ferrule_cli import main

pytestmark = pytest.mark.needs("gradio")


def test_plan_ticks_the_box_and_leaves_the_agent_free_not_to_plan(monkeypatch, capsys):
    pages = []

    def launch(page, *args, **options):
        pages.append(page)
        raise OSError

    monkeypatch.setattr("ferrule_ui_gradio._ui.GradioUI.launch", launch)
    flags = ["--model", "openai:m", "--api-base", "http://127.0.0.1:9/v1", "--no-store", "--no-uploads"]
    assert main(["ui", "--plan", *flags]) == 2
    assert "Cannot listen on 127.0.0.1" in capsys.readouterr().err
    assert [(page.review_plans, page.agent.planning_interval) for page in pages] == [(True, None)]
