import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { at } from "../api/client";
import { useResource } from "../api/resource";
import { bytes, percent } from "../lib/format";
import { useStore } from "../lib/store";
import { colour, theme } from "../lib/theme";
import { Problem } from "../ui/States";
import type { Size } from "./Overview";

interface Sample {
  at: number;
  cpu_percent: number;
  memory_bytes: number;
  disk_bytes: number;
}
interface ChartProps {
  name: string;
  samples: Sample[];
  field: keyof Sample;
  limit: number;
  leastTop: number;
  format: (value: number) => string;
}

const HEIGHT = 120;
const LEAST_SPAN = 30;
const LONGEST_STEP = 15; // Past this, nobody was looking, and the line has a gap.

function seriesOf(samples: Sample[], field: keyof Sample): uPlot.AlignedData {
  const points = samples.flatMap((each, index): [number, number | null][] => {
    const point: [number, number] = [each.at, each[field]];
    return each.at - (samples[index - 1] ?? each).at > LONGEST_STEP ? [[each.at - 1, null], point] : [point];
  });
  return [points.map(([time]) => time), points.map(([, value]) => value)];
}

function Chart({ name, samples, field, limit, leastTop, format }: ChartProps) {
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);
  const shade = useStore(theme);
  useEffect(() => {
    const axis = { stroke: colour("muted"), font: "11px sans-serif", ticks: { show: false } };
    const made = (plot.current = new uPlot(
      {
        width: host.current!.clientWidth,
        height: HEIGHT,
        legend: { show: false },
        cursor: { show: false },
        padding: [8, 8, 0, 0],
        scales: {
          x: {
            range: (_, first, last) => (last ? [Math.min(first, last - LEAST_SPAN), last] : [null, null]),
          },
          y: {
            range: (_, __, most) => [
              0,
              leastTop * 2 ** Math.max(0, Math.ceil(Math.log2((most || 1) / leastTop))),
            ],
          },
        },
        axes: [
          {
            ...axis,
            size: 22,
            space: 90,
            grid: { show: false },
            values: (_, times) => times.map((time) => new Date(time * 1000).toLocaleTimeString("en-GB")),
          },
          {
            ...axis,
            size: 58,
            grid: { stroke: colour("line"), width: 1 },
            splits: (_, __, ___, top) => [0, top / 2, top],
            values: (_, values) => values.map(format),
          },
        ],
        series: [
          {},
          { stroke: colour("accent"), fill: colour("accent-soft"), width: 2, points: { show: false } },
        ],
      },
      [[], []],
      host.current!,
    ));
    const sizing = new ResizeObserver(([entry]) =>
      made.setSize({ width: entry!.contentRect.width, height: HEIGHT }),
    );
    sizing.observe(host.current!);
    return () => {
      sizing.disconnect();
      made.destroy();
    };
  }, [shade]);
  useEffect(() => plot.current?.setData(seriesOf(samples, field)), [samples, shade]);
  const latest = samples.at(-1);
  return (
    <figure class="card padded chart">
      <figcaption>
        <small>{name}</small>
        <div>
          <strong>{latest ? format(latest[field]) : "–"}</strong> <small>of {format(limit)}</small>
        </div>
      </figcaption>
      <div ref={host} aria-hidden="true" />
    </figure>
  );
}

export function Charts({ id, size }: { id: string; size: Size }) {
  const { data: samples = [], error } = useResource<Sample[]>(at`/v1/sandboxes/${id}/samples`, 2);
  return (
    <>
      <Problem error={error?.status ? error : undefined} />
      <div class="charts">
        <Chart
          name="CPU"
          samples={samples}
          field="cpu_percent"
          limit={size.cpus * 100}
          leastTop={25}
          format={percent}
        />
        <Chart
          name="Memory"
          samples={samples}
          field="memory_bytes"
          limit={size.memory}
          leastTop={16 << 20}
          format={bytes}
        />
        <Chart
          name="Disk"
          samples={samples}
          field="disk_bytes"
          limit={size.disk}
          leastTop={1 << 20}
          format={bytes}
        />
      </div>
    </>
  );
}
