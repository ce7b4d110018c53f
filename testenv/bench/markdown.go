package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// noValue fills the cell of a proxy that does not run a workload.
const noValue = "–"

// formatMarkdownTable aligns the first column left, and the others right.
func formatMarkdownTable(header []string, rows [][]string) string {
	formatRow := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	var table strings.Builder
	table.WriteString(formatRow(header) + "|---|" + strings.Repeat("--:|", len(header)-1) + "\n")
	for _, row := range rows {
		table.WriteString(formatRow(row))
	}
	return table.String()
}

// formatNumber keeps three significant digits, and at most two decimals.
func formatNumber(value float64) string {
	switch {
	case value >= 99.95:
		return humanize.Comma(int64(math.Round(value)))
	case value >= 9.995:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

// formatMedian applies format to the median of values.
func formatMedian(format string, values []float64) string {
	if len(values) == 0 {
		return noValue
	}
	return fmt.Sprintf(format, computeMedian(values))
}

// formatQuartiles returns the median of ratios in bold, and then the quartiles.
func formatQuartiles(ratios []float64) string {
	if len(ratios) == 0 {
		return noValue
	}
	return fmt.Sprintf("**%.2f** (%.2f–%.2f)", computeMedian(ratios), computeQuantile(ratios, 0.25), computeQuantile(ratios, 0.75))
}
