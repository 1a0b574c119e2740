"""Jinja2 templates. They are in a Python file because Flower's app bundle takes no HTML or CSS."""

_PAGE = """\
{% from "parts" import figure, table %}
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ page.title }}</title>
<style>{% include "style" %}</style>
</head>
<body><main>
<h1>{{ page.title }}</h1>
<p class="soft">{{ page.subtitle }}</p>
<p class="verdict">{{ page.verdict }}</p>
<dl class="facts">
{% for fact in page.facts %}
<div>
  <dt>{{ fact.label }}</dt>
  <dd class="value">{{ fact.value }}</dd><dd class="soft">{{ fact.detail }}</dd>
</div>
{% endfor %}
</dl>
<nav>
{% for section in page.sections if section.blocks %}
<a href="#part-{{ loop.index }}">{{ section.title }}</a>
{% endfor %}
</nav>
{% for section in page.sections if section.blocks %}
<section id="part-{{ loop.index }}">
<h2>{{ section.title }}</h2>
{% for kind, blocks in grouped(section.blocks) %}
  {% if kind == "chart" %}
<div class="charts{{ ' few' if blocks | length in (1, 2, 4) }}">
    {% for chart in blocks %}{{ figure(chart, draw(chart)) }}{% endfor %}
</div>
  {% elif kind == "table" %}
    {% for block in blocks %}{{ table(block) }}{% endfor %}
  {% elif kind == "code" %}
    {% for block in blocks %}<pre>{{ block.text }}</pre>{% endfor %}
  {% else %}
    {% for block in blocks %}<p>{{ block }}</p>{% endfor %}
  {% endif %}
{% endfor %}
</section>
{% endfor %}
</main></body>
</html>
"""

_PARTS = """\
{% macro key(colour, stroke) %}
<path d="M1 5 h20" stroke="{{ colour }}" stroke-width="2"
  stroke-dasharray="{{ dashes[stroke] or 'none' }}"/>
{%- endmacro %}

{% macro figure(chart, drawing) %}
<figure>
<figcaption>{{ chart.title }}</figcaption>
<svg class="plot" role="img" aria-label="{{ chart.title }}"
  viewBox="0 0 {{ drawing.width }} {{ drawing.height }}">{{ drawing.svg | safe }}</svg>
<ul class="legend">
{% for label, colour, stroke in chart.legend | default([]) %}
<li><svg width="22" height="10" aria-hidden="true">{{ key(colour, stroke) }}</svg>{{ label }}</li>
{% endfor %}
</ul>
</figure>
{% endmacro %}

{% macro table(content) %}
{% set numeric = content.numeric %}
{% if content.folded %}<details><summary>{{ content.title }}</summary>
{% else %}<figure>{% if content.title %}<figcaption>{{ content.title }}</figcaption>{% endif %}
{% endif %}
<div class="scroll"><table>
<thead><tr>
{% for name in content.columns %}
<th{% if numeric[loop.index0] %} class="number"{% endif %}>{{ name }}</th>
{%- endfor %}
</tr></thead>
<tbody>
{% for row in content.rows %}
<tr>
  {%- for text in row | map("cell_text") %}
<td{% if numeric[loop.index0] %} class="number"{% elif text | length > 40 %} class="long"
    {%- endif %}>{{ text }}</td>
  {%- endfor %}
</tr>
{% endfor %}
</tbody>
</table></div>
{% if content.note %}<p>{{ content.note }}</p>{% endif %}
{% if content.folded %}</details>{% else %}</figure>{% endif %}
{% endmacro %}
"""

# A chart by itself, with its title and legend.
_PICTURE = """\
{% from "parts" import key %}
{% set legend = chart.legend | default([]) %}
<svg xmlns="http://www.w3.org/2000/svg" class="plot" width="{{ drawing.width }}"
  height="{{ drawing.height + 17 * legend | length }}">
<style>{% include "chart-style" %}</style>
{{ drawing.svg | safe }}
<text x="16" y="20" class="label" font-weight="bold">{{ chart.title | shortened }}</text>
{% for label, colour, stroke in legend %}
<g transform="translate(28 {{ drawing.height - 12 + 17 * loop.index0 }})">
{{ key(colour, stroke) }}<text x="28" y="9" class="label">{{ label | shortened }}</text>
</g>
{% endfor %}
</svg>
"""

# These override leather's theme. The greys suit a light and a dark ground.
_CHART_STYLE = """
.plot rect { fill: none }
.plot text { font-family: Roboto, system-ui, sans-serif; font-size: 12px; fill: currentColor;
  opacity: .72 }
.plot text.label { opacity: 1 }
.plot .tick line { stroke: #8a929c; opacity: .25 }
.plot path { stroke-linejoin: round }
"""

_STYLE = """
{% include "chart-style" %}
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5b6675; --rule: #e1e5ea;
  --ground: #f5f6f8; --card: #fff; --accent: #2a78c8 }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9aa5b4; --rule: #313945;
  --ground: #14181e; --card: #1d232b; --accent: #6aaef0 } }
* { box-sizing: border-box }
body { margin: 0; background: var(--ground); color: var(--ink);
  font: 15px/1.5 system-ui, -apple-system, "Segoe UI", Roboto, sans-serif }
main { max-width: 1100px; margin: auto; padding: 32px 20px 64px }
h1 { font-size: 28px; line-height: 1.2; margin: 0 0 4px }
h2 { font-size: 20px; margin: 40px 0 10px }
h1, p, li, figcaption, dd { overflow-wrap: anywhere }
p { margin: 10px 0; max-width: 90ch }
a { color: var(--accent); text-decoration: none }
nav { display: flex; flex-wrap: wrap; gap: 2px 20px; margin-top: 18px; font-size: 14px }
.soft { color: var(--soft) }
.verdict, .facts div, figure, details, pre { background: var(--card); border-radius: 8px;
  border: 1px solid var(--rule); padding: 14px 16px; margin: 12px 0; min-width: 0 }
.verdict { font-size: 18px; max-width: none; margin-top: 20px;
  border-left: 4px solid var(--accent) }
.facts, .charts { display: grid; gap: 12px; margin: 12px 0 }
.facts { grid-template-columns: repeat(auto-fit, minmax(160px, 1fr)) }
.facts div, .charts figure, dd { margin: 0 }
dt, dd.soft, figure p { font-size: 13px; color: var(--soft) }
dd.value { font-size: 24px; font-weight: 650; line-height: 1.3 }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(300px, 100%), 1fr)) }
.charts.few { grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)) }
figcaption, summary { font-weight: 600; font-size: 14px }
figcaption, details[open] summary { margin-bottom: 8px }
summary { cursor: pointer }
figure p { margin-bottom: 0; max-width: none }
pre { white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: 13.5px }
th, td { padding: 5px 10px; text-align: left; border-top: 1px solid var(--rule) }
th { color: var(--soft); font-weight: 600; border-top: 0; vertical-align: bottom }
td:first-child { min-width: 8em }
td.long { overflow-wrap: anywhere; min-width: 16em }
tbody tr:hover { background: var(--ground) }
.number { text-align: right; font-variant-numeric: tabular-nums }
td.number { white-space: nowrap }
.plot { display: block; width: 108%; max-width: 540px; margin: -4% -3% -3% -5% }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; list-style: none; padding: 0;
  margin: 4px 0 0; font-size: 12.5px }
.legend svg { margin-right: 5px }
@media print { nav { display: none } figure { break-inside: avoid } }
"""

TEMPLATES = {
    "page": _PAGE,
    "parts": _PARTS,
    "picture": _PICTURE,
    "style": _STYLE,
    "chart-style": _CHART_STYLE,
}
