from tests.docs.flags import PAGE, reference


def test_the_page_of_flags_is_what_the_program_says():
    assert PAGE.read_text("utf-8") == reference(), "run: python -m tests.docs.flags"
