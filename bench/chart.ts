import { formatNumber } from "./table.ts";
import type { Row } from "./workload.ts";

const WIDTH_PX = 720;
const LINE_HEIGHT_PX = 18;
const LEFT_MARGIN_PX = 110;
/** The width of one power of ten on the logarithmic axis. */
const DECADE_WIDTH_PX = 135;
const DECADE_COUNT = 4;

const TITLE = "graphport's rate divided by each peer's. A tick marks the target.";
const STYLESHEET = `text { font: 12px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600 }
.bar { fill: #2f6fde } .grid { stroke: #d8dee4 } .target { stroke: #1f2328; stroke-width: 2 }`;

/** Renders an SVG bar chart of each ratio that has a target, by group, on a logarithmic scale. */
export function renderChart(rowsByGroup: ReadonlyMap<string, readonly Row[]>): string {
  const elements: string[] = [];
  let y = 2 * LINE_HEIGHT_PX;
  for (const [group, rows] of rowsByGroup) {
    const ratioRows = rows.filter(({ Ratio, Target }) => Ratio && Target);
    if (ratioRows.length === 0) continue;
    y += 1.5 * LINE_HEIGHT_PX;
    const heading = `${group}, against ${ratioRows[0]?.Contender}`;
    elements.push(`<text class="title" x="${LEFT_MARGIN_PX + 4}" y="${y}">${heading}</text>`);
    for (const row of ratioRows) {
      y += LINE_HEIGHT_PX;
      elements.push(renderBar(row, y));
    }
  }
  const gridLines = Array.from({ length: DECADE_COUNT + 1 }, (_, exponent) => renderGridLine(10 ** exponent, y));
  const height = y + 2.5 * LINE_HEIGHT_PX;
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH_PX} ${height}" width="${WIDTH_PX}">
<title>${TITLE}</title>
<style>${STYLESHEET}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text class="title" x="${LEFT_MARGIN_PX}" y="${1.25 * LINE_HEIGHT_PX}">${TITLE}</text>
${[...gridLines, ...elements].join("\n")}
</svg>
`;
}

function renderBar({ Workload, Ratio, Target }: Row, y: number): string {
  const endX = toXCoordinate(Number(Ratio));
  const targetX = toXCoordinate(Number.parseFloat(String(Target)));
  return `<text x="${LEFT_MARGIN_PX - 8}" y="${y}" text-anchor="end">${Workload}</text>
<rect class="bar" x="${LEFT_MARGIN_PX}" y="${y - 10}" width="${endX - LEFT_MARGIN_PX}" height="12"/>
<path class="target" d="M${targetX} ${y - 12}v16"/>
<text x="${Math.max(endX, targetX) + 6}" y="${y}">${formatNumber(Number(Ratio))}x</text>`;
}

function renderGridLine(ratio: number, bottomY: number): string {
  const x = toXCoordinate(ratio);
  return `<path class="grid" d="M${x} ${2 * LINE_HEIGHT_PX}V${bottomY + LINE_HEIGHT_PX / 2}"/>
<text x="${x}" y="${bottomY + 1.5 * LINE_HEIGHT_PX}" text-anchor="middle">${formatNumber(ratio)}x</text>`;
}

function toXCoordinate(ratio: number): number {
  return LEFT_MARGIN_PX + Math.round(DECADE_WIDTH_PX * Math.log10(Math.max(ratio, 1)));
}
