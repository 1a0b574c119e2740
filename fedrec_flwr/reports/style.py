"""The style sheet. It is a Python file because Flower's app bundle takes no CSS."""

STYLE = """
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
h1, p, li, figcaption, dd, .bars span { overflow-wrap: anywhere }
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
@media (min-width: 760px) { .of-2 { grid-template-columns: 1fr 1fr }
  .of-3 { grid-template-columns: 1fr 1fr 1fr } }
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
td.number, span.number { white-space: nowrap }
.plot { display: block; width: 100%; max-width: 800px; text-anchor: middle }
.plot text { font-size: 11.5px; fill: var(--soft) }
.grid { stroke: var(--rule) }
.mark { stroke: var(--soft); stroke-dasharray: 3 3 }
.band { stroke: none; opacity: .18 }
polyline { fill: none; stroke-linejoin: round }
.solid, .dashed, .dotted { stroke-width: 2 }
.dashed { stroke-dasharray: 6 4 }
.dotted { stroke-dasharray: 2 3 }
.thin { stroke-width: 1.2 }
g:hover .thin { stroke-width: 3 }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; list-style: none; padding: 0;
  margin: 4px 0 0; font-size: 12.5px }
.legend svg { margin-right: 5px }
.bars { display: grid; grid-template-columns: fit-content(40%) minmax(40px, 1fr) auto;
  gap: 7px 12px; align-items: center; font-size: 13.5px }
.whisker { stroke: var(--ink); stroke-width: 2 }
@media print { nav { display: none } figure { break-inside: avoid } }
"""
