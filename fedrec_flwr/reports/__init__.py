"""Pages, tables and charts: described once, then written as HTML with inline SVG, or as PNG."""
