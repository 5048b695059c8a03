package trace

import (
	"html/template"
	"image/color"
	"math"
	"strconv"
	"strings"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// A plot is as wide as a phone allows, and the page scales it up. Its colours show on both themes.
const plotWidth, plotHeight vg.Length = 350, 200

var (
	plotGrey   = color.RGBA{0x8a, 0x94, 0xa3, 0xff}
	plotBlue   = color.RGBA{0x3b, 0x82, 0xd6, 0xff}
	plotOrange = color.RGBA{0xd9, 0x82, 0x1e, 0xff}
	plotRed    = color.RGBA{0xe0, 0x44, 0x3a, 0xff}
)

// seconds returns when period i begins, since the first frame.
func (r *Report) seconds(i float64) float64 {
	return time.Duration(r.timeline.origin-r.began).Seconds() + i*r.timeline.length.Seconds()
}

func (r *Report) plotLatency() template.HTML {
	var mean, slowest plotter.XYs
	for i, p := range r.timeline.periods {
		if p.answered > 0 {
			x := r.seconds(float64(i) + 0.5)
			mean = append(mean, plotter.XY{X: x, Y: max(1, float64(p.total.Microseconds())/float64(p.answered))})
			slowest = append(slowest, plotter.XY{X: x, Y: max(1, float64(p.slowest.Microseconds()))})
		}
	}
	if mean == nil {
		return ""
	}
	p := r.newPlot()
	p.Add(marks(slowest, plotOrange, draw.RingGlyph{}, 2.2), marks(mean, plotBlue, draw.CircleGlyph{}, 1.5))
	low, high := math.Floor(math.Log10(p.Y.Min)), math.Floor(math.Log10(p.Y.Max))+1
	var ticks plot.ConstantTicks
	for power := low; power <= high; power++ {
		value := math.Pow(10, power)
		ticks = append(ticks, plot.Tick{Value: value, Label: shortTime(value)})
	}
	p.Y.Scale = plot.LogScale{}
	p.Y.Tick.Marker = ticks
	p.Y.Min = ticks[0].Value
	p.Y.Max = ticks[len(ticks)-1].Value
	return inline(p)
}

func shortTime(microseconds float64) string {
	if microseconds < 1e6 {
		return micros(int64(math.Round(microseconds)))
	}
	return strconv.FormatFloat(math.Round(microseconds/1e6), 'f', 0, 64) + "s"
}

func (r *Report) plotRetries() template.HTML {
	if r.Retransmissions+r.Reissues == 0 {
		return ""
	}
	bars := &plotter.Histogram{FillColor: plotBlue}
	most := 1
	for i, p := range r.timeline.periods {
		bars.Bins = append(bars.Bins, plotter.HistogramBin{Min: r.seconds(float64(i)), Max: r.seconds(float64(i + 1)), Weight: float64(p.retries)})
		most = max(most, p.retries)
	}
	step := (most + 3) / 4
	var ticks plot.ConstantTicks
	for n := 0; n <= most; n += step {
		ticks = append(ticks, plot.Tick{Value: float64(n), Label: strconv.Itoa(n)})
	}
	top := 1.15 * float64(most)
	var harmful plotter.XYs
	marked := map[int]bool{} // one mark a period
	for _, retry := range r.judged() {
		at := retry.Calls[min(1, len(retry.Calls)-1)].Time
		i := int((at - r.seconds(0)) / r.timeline.length.Seconds())
		if retry.Verdict == Harmful && !marked[i] {
			marked[i] = true
			harmful = append(harmful, plotter.XY{X: r.seconds(float64(i) + 0.5), Y: top})
		}
	}
	p := r.newPlot()
	p.Add(bars, marks(harmful, plotRed, draw.PyramidGlyph{}, 3.5))
	p.Y.Tick.Marker = ticks
	p.Y.Max = top
	return inline(p)
}

func marks(points plotter.XYs, colour color.Color, shape draw.GlyphDrawer, radius vg.Length) *plotter.Scatter {
	return &plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: colour, Shape: shape, Radius: radius}}
}

func (r *Report) newPlot() *plot.Plot {
	p := plot.New()
	p.BackgroundColor = nil
	p.X.Label.Text = "seconds since the first frame"
	p.X.Min = r.seconds(0)
	p.X.Max = r.seconds(float64(len(r.timeline.periods)))
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Color = plotGrey
		axis.Tick.Color = plotGrey
		axis.Label.TextStyle.Font = font.Font{Typeface: "Liberation", Variant: "Sans", Size: 11.5}
		axis.Tick.Label.Font = axis.Label.TextStyle.Font
	}
	return p
}

// inline returns p as an element of a page. All its text is ours.
func inline(p *plot.Plot) template.HTML {
	const margin = 6
	canvas := vgsvg.New(plotWidth, plotHeight)
	p.Draw(draw.Crop(draw.New(canvas), margin, -margin, margin, -margin))
	var svg strings.Builder
	canvas.WriteTo(&svg)
	_, element, _ := strings.Cut(svg.String(), "<svg")
	return template.HTML("<svg" + element)
}
