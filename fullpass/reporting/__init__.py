"""`report.html`: one file that shows what was prepared and how well the model does. It runs no script."""
