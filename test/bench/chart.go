package main

import (
	"cmp"
	"flag"
	"fmt"
	"html"
	"math"
	"os"
	"slices"
	"strings"
)

var chartFile = flag.String("chart", "", "write a chart of cost against roots and shards to this SVG file")

// panel is one of the chart's graphs. Both of its axes are linear and start at 0, so a straight line is a proportional cost.
type panel struct {
	title, xAxis string
	series       []*series
}

type series struct {
	name   string
	points []point
}

type point struct{ x, y float64 }

var (
	memoryByRoots     = &panel{title: "Private memory, MB", xAxis: "roots"}
	startByRoots      = &panel{title: "Time to start, s", xAxis: "roots"}
	apiServerByShards = &panel{title: "API server CPU to start, s", xAxis: "shards"}
)

// plot adds a point to a line of the chart.
func plot(p *panel, name string, x, y float64) {
	i := slices.IndexFunc(p.series, func(s *series) bool { return s.name == name })
	if i < 0 {
		i, p.series = len(p.series), append(p.series, &series{name: name})
	}
	p.series[i].points = append(p.series[i].points, point{x, y})
}

// The layout of a panel, in pixels. The legend is below the axis, with a line for each series.
const (
	panelWidth              = 290
	plotLeft, plotRight     = 40, 250
	plotTop, plotBottom     = 40, 170
	legendTop, legendHeight = 222, 17
)

// The chart has no background, so its colours are of a middle brightness that shows on a light page and on a dark one.
const ink = "#7a828c"

// lineStyles differ in their dashes too, for readers who cannot tell the colours apart.
var lineStyles = []struct{ colour, dashes string }{{"#2f81f7", "none"}, {"#d9730d", "6 3"}, {"#2da44e", "2 3"}, {"#a371f7", "8 3 2 3"}}

// writeChart draws the panels that have points, if a chart was asked for.
func writeChart() error {
	if *chartFile == "" {
		return nil
	}
	var body strings.Builder
	width, mostSeries := 0, 0
	for _, p := range []*panel{memoryByRoots, startByRoots, apiServerByShards} {
		if len(p.series) > 0 {
			fmt.Fprintf(&body, "<g transform=\"translate(%d)\">\n%s</g>\n", width, p.draw())
			width, mostSeries = width+panelWidth, max(mostSeries, len(p.series))
		}
	}
	return os.WriteFile(*chartFile, fmt.Appendf(nil,
		`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="%s">`+
			"\n<title>Cost against roots and shards</title>\n%s</svg>\n", width, legendTop+mostSeries*legendHeight, ink, &body), 0o644)
}

func (p *panel) draw() string {
	var most point
	for _, s := range p.series {
		slices.SortFunc(s.points, func(a, b point) int { return cmp.Compare(a.x, b.x) })
		for _, at := range s.points {
			most = point{max(most.x, at.x), max(most.y, at.y)}
		}
	}
	xTicks, yTicks := ticks(most.x), ticks(most.y)
	left := func(x float64) float64 { return plotLeft + x/slices.Max(xTicks)*(plotRight-plotLeft) }
	top := func(y float64) float64 { return plotBottom - y/slices.Max(yTicks)*(plotBottom-plotTop) }

	var svg strings.Builder
	element := func(format string, values ...any) { fmt.Fprintf(&svg, format+"\n", values...) }
	text := func(x, y float64, anchor, words string) {
		element(`<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y, anchor, html.EscapeString(words))
	}
	element(`<text x="%d" y="18" font-size="13" font-weight="bold">%s</text>`, plotLeft, html.EscapeString(p.title))
	for _, y := range yTicks {
		element(`<path d="M%d %.1fH%d" stroke="%s" stroke-opacity="0.3"/>`, plotLeft, top(y), plotRight, ink)
		text(plotLeft-6, top(y)+4, "end", tickLabel(y))
	}
	for _, x := range xTicks {
		text(left(x), plotBottom+16, "middle", tickLabel(x))
	}
	text((plotLeft+plotRight)/2, plotBottom+32, "middle", p.xAxis)
	for i, s := range p.series {
		style, legend := lineStyles[i%len(lineStyles)], float64(legendTop+i*legendHeight)
		var line []string
		for _, at := range s.points {
			line = append(line, fmt.Sprintf("%.1f %.1f", left(at.x), top(at.y)))
			element(`<circle cx="%.1f" cy="%.1f" r="3" fill="%s"/>`, left(at.x), top(at.y), style.colour)
		}
		element(`<path d="M%sM%d %.1fh24" fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s"/>`,
			strings.Join(line, "L"), plotLeft, legend-4, style.colour, style.dashes)
		text(plotLeft+30, legend, "start", s.name)
		last := s.points[len(s.points)-1]
		element(`<text x="%.1f" y="%.1f" fill="%s">%s</text>`, left(last.x)+7, top(last.y)+4, style.colour, figure(last.y))
	}
	return svg.String()
}

// ticks returns at most six round values, from 0 to the first that is not below most.
func ticks(most float64) []float64 {
	most = cmp.Or(most, 1)
	step := math.Pow(10, math.Floor(math.Log10(most/5)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if 5*factor*step >= most {
			step *= factor
			break
		}
	}
	values := []float64{0}
	for slices.Max(values) < most {
		values = append(values, float64(len(values))*step)
	}
	return values
}

func tickLabel(value float64) string {
	if value >= 2000 {
		return figure(value/1000) + "k"
	}
	return figure(value)
}
