package sweep

import (
	"bytes"
	"cmp"
	"fmt"
	"image/color"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// A chart is the plot of one figure.
type chart struct {
	file, title, label string
	figure             func(Figures) float64
}

var charts = []chart{
	{"doubled.svg", "Writes that ran more than once", "doubled writes (% of calls)", func(f Figures) float64 { return 100 * f.perCall(float64(f.Doubled)) }},
	{"unanswered.svg", "Writes that the client gave up on", "unanswered writes (% of calls)", func(f Figures) float64 { return 100 * f.perCall(float64(f.Unanswered)) }},
	{"retransmissions.svg", "Retransmissions", "retransmissions (per call)", func(f Figures) float64 { return f.perCall(float64(f.Retransmissions)) }},
	{"goodput.svg", "Goodput", "goodput (answered calls/s)", func(f Figures) float64 { return f.Goodput }},
	{"latency-p50.svg", "Median latency", "latency (ms)", func(f Figures) float64 { return f.Latency.P50 / 1e3 }},
	{"latency-p99.svg", "99th percentile of latency", "latency (ms)", func(f Figures) float64 { return f.Latency.P99 / 1e3 }},
}

// CSVFile is the name of the table that [Rows.WriteFiles] writes.
const CSVFile = "sweep.csv"

// WriteFiles writes the rows as CSV, and a plot of each figure, into dir. There must be a row.
func (rows Rows) WriteFiles(dir string) error {
	var file bytes.Buffer
	if err := rows.writeCSV(&file); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, CSVFile), file.Bytes(), 0o666); err != nil {
		return err
	}
	l := rows.layOut()
	for _, c := range charts {
		canvas, err := l.draw(c)
		if err != nil {
			return fmt.Errorf("%s: %w", c.file, err)
		}
		file.Reset()
		canvas.WriteTo(&file)
		if err := os.WriteFile(filepath.Join(dir, c.file), file.Bytes(), 0o666); err != nil {
			return err
		}
	}
	return nil
}

// A layout sorts rows into curves. The first setting with several values is the x axis,
// and each scheme has a curve for each combination of the other settings.
type layout struct {
	x       *Setting
	xValues []float64 // sorted
	curves  []*curve
	caption string
}

type curve struct {
	name          string
	shape, colour int
	runs          map[float64][]Figures // by x
}

func (rows Rows) layOut() layout {
	var varied []*Setting
	var fixed Point
	for _, v := range rows[0].Point {
		if slices.ContainsFunc(rows, func(r Row) bool { return r.Point.get(v.Setting) != v.Number }) {
			varied = append(varied, v.Setting)
		} else {
			fixed = append(fixed, v)
		}
	}
	if varied == nil {
		varied = append(varied, fixed[0].Setting)
		fixed = fixed[1:]
	}

	l := layout{x: varied[0]}
	curves := map[string]*curve{}
	colours := map[string]int{} // by the other settings
	var repeats int
	var calls int64
	for _, r := range rows {
		others := slices.DeleteFunc(slices.Clone(r.Point), func(v Value) bool { return !slices.Contains(varied[1:], v.Setting) }).String()
		if _, known := colours[others]; !known {
			colours[others] = len(colours)
		}
		name := strings.TrimSpace(r.Scheme + " " + others)
		if curves[name] == nil {
			c := &curve{name: name, shape: slices.Index(Schemes, r.Scheme), colour: colours[others], runs: map[float64][]Figures{}}
			if others == "" {
				c.colour = c.shape
			}
			curves[name] = c
			l.curves = append(l.curves, c)
		}
		x := r.Point.get(l.x)
		curves[name].runs[x] = append(curves[name].runs[x], r.Figures)
		l.xValues = append(l.xValues, x)
		repeats = max(repeats, r.Repeat)
		calls = max(calls, r.Calls)
	}
	slices.Sort(l.xValues)
	l.xValues = slices.Compact(l.xValues)

	l.caption = fmt.Sprintf("one run of %d calls at each point", calls)
	if repeats > 1 {
		l.caption = fmt.Sprintf("mean, least and most of %d runs of %d calls", repeats, calls)
	}
	if rows.Discarded() > 0 {
		l.caption += "; early copies discarded"
	}
	if len(fixed) > 0 {
		l.caption += "\n" + fixed.String()
	}
	return l
}

const (
	plotWidth  vg.Length = 460
	plotHeight vg.Length = 330
	margin     vg.Length = 12
	legendTop  vg.Length = 44
)

// Curves often coincide, so the schemes' marks are hollow and differ in shape.
var shapes = []draw.GlyphDrawer{draw.RingGlyph{}, draw.SquareGlyph{}, draw.TriangleGlyph{}, draw.CrossGlyph{}}

// Okabe and Ito's colours, which readers with colour blindness can tell apart.
var palette = []color.RGBA{
	{213, 94, 0, 255}, {0, 114, 178, 255}, {0, 158, 115, 255}, {0, 0, 0, 255},
	{204, 121, 167, 255}, {230, 159, 0, 255}, {86, 180, 233, 255},
}

func (l layout) draw(c chart) (*vgsvg.Canvas, error) {
	p := plot.New()
	p.Title.Text = c.title + "\n" + l.caption
	p.Title.Padding = margin
	p.Y.Label.Text = c.label
	legend := plot.NewLegend()
	legend.Top = true
	legend.Left = true
	legend.Padding = 4
	legend.ThumbnailWidth = 30
	for _, style := range []*draw.TextStyle{&p.Title.TextStyle, &p.X.Label.TextStyle, &p.Y.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label, &legend.TextStyle} {
		style.Font = font.Font{Typeface: "Liberation", Variant: "Sans", Size: 11}
	}
	grid := plotter.NewGrid()
	grid.Horizontal.Color = color.Gray{Y: 225}
	grid.Vertical.Color = grid.Horizontal.Color
	p.Add(grid)

	for _, curve := range l.curves {
		points := l.summarise(curve, c)
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		bars, err := plotter.NewYErrorBars(points)
		if err != nil {
			return nil, err
		}
		ink := palette[curve.colour%len(palette)]
		line.LineStyle = draw.LineStyle{Color: ink, Width: 1.25, Dashes: plotutil.Dashes(curve.shape)}
		marks.GlyphStyle = draw.GlyphStyle{Color: ink, Radius: 3.5, Shape: shapes[curve.shape]}
		bars.Color = ink
		p.Add(line, marks, bars)
		legend.Add(curve.name, line, marks)
	}
	l.scaleX(&p.X)
	scaleY(&p.Y)

	// The legend stands beside the plot, where it can hide no point.
	key := legend.Rectangle(draw.Canvas{}).Size()
	height := max(plotHeight, legendTop+key.Y+margin)
	canvas := vgsvg.New(plotWidth+key.X+2*margin, height)
	page := draw.New(canvas)
	page.SetColor(color.White)
	page.Fill(page.Rectangle.Path())
	p.Draw(draw.Crop(page, margin, -key.X-3*margin, height-plotHeight+margin, -margin))
	legend.Draw(draw.Crop(page, plotWidth, 0, 0, -legendTop))
	return canvas, nil
}

// A spread is a curve's means, with their distances to the least and the most of the repeats.
type spread struct {
	plotter.XYs
	plotter.YErrors
}

func (l layout) summarise(curve *curve, c chart) spread {
	var s spread
	for _, x := range slices.Sorted(maps.Keys(curve.runs)) {
		var values []float64
		var mean float64
		for _, run := range curve.runs[x] {
			values = append(values, c.figure(run))
			mean += c.figure(run) / float64(len(curve.runs[x]))
		}
		s.XYs = append(s.XYs, plotter.XY{X: l.position(x), Y: mean})
		s.YErrors = append(s.YErrors, struct{ Low, High float64 }{mean - slices.Min(values), slices.Max(values) - mean})
	}
	return s
}

// position is where a value is on the x axis. Times are in milliseconds there.
func (l layout) position(x float64) float64 {
	if l.x.kind == kindTime {
		return float64(duration(x)) / 1e6
	}
	return x
}

const (
	logSpan  = 30 // the ratio of the last value to the first from which an axis is logarithmic
	maxTicks = 10
)

func (l layout) scaleX(axis *plot.Axis) {
	axis.Label.Text = l.x.label
	if l.x.kind == kindTime {
		axis.Label.Text += " (ms)"
	}
	first, last := l.xValues[0], l.xValues[len(l.xValues)-1]
	if first > 0 && last/first >= logSpan {
		axis.Label.Text += ", log scale"
		axis.Scale = plot.LogScale{}
	}
	// The ticks are the measured values. One too near the last label gets none.
	var ticks plot.ConstantTicks
	labelled := -1.0
	for _, x := range l.xValues {
		tick := plot.Tick{Value: l.position(x)}
		place := 0.0
		if last > first {
			place = axis.Scale.Normalize(first, last, x)
		}
		if place-labelled >= 0.9/maxTicks {
			labelled = place
			tick.Label = decimal(tick.Value)
			if l.x.kind == kindSize {
				tick.Label = l.x.format(x)
			}
		}
		ticks = append(ticks, tick)
	}
	axis.Tick.Marker = ticks
}

// scaleY starts the axis at 0, so that heights can be compared.
func scaleY(axis *plot.Axis) {
	axis.Min = 0
	axis.Max = cmp.Or(1.05*axis.Max, 1)
}
