"""One page that shows a federation and its audit: served live, or written as a report."""
