"""What all reports share. Each job has its own `page`, which it builds from the parts in `page`.

`phrases` and `views` word what several jobs say. `render` shows a page as HTML or on the terminal,
and `charts` draws its charts.
"""
