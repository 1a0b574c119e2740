"""Pages, tables and charts. A chart is drawn once, as SVG, for a page or for a PNG file."""
