"""`python -m tests.docs` writes the manual's references from the code."""

from tests.docs.generated import pages

for page, text in pages().items():
    page.write_text(text, "utf-8")
