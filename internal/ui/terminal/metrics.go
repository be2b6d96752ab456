package terminal

import (
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/record/run"
)

// Metrics writes a line for each logged step.
func (s Screen) Metrics(metrics run.History) {
	t := s.table()
	fmt.Fprintln(t, "STEP\tEPOCH\tLOSS\tEVAL LOSS\tLEARNING RATE\tGRAD NORM\tTOKENS/S")
	for _, m := range metrics {
		fmt.Fprint(t, m.Step)
		for _, column := range [][2]string{
			{"epoch", "%.2f"}, {"loss", "%.4f"}, {"eval_loss", "%.4f"},
			{"learning_rate", "%.2e"}, {"grad_norm", "%.3f"}, {"tokens_per_second", "%.0f"},
		} {
			cell := "-"
			if value := m.Value(column[0]); value != nil {
				cell = fmt.Sprintf(column[1], *value)
			}
			fmt.Fprint(t, "\t", cell)
		}
		fmt.Fprintln(t)
	}
	t.Flush()
}

// FurtherMetrics writes a line for each. As columns they would not fit, and a sample of steps would miss the rare ones.
func (s Screen) FurtherMetrics(metrics run.History) {
	names := metrics.FurtherNames()
	if len(names) == 0 {
		return
	}
	t := s.table()
	fmt.Fprintln(t, "\nMETRIC\tFIRST\tLAST\tLOWEST\tHIGHEST\tSTEPS")
	for _, name := range names {
		var values []float64
		for _, m := range metrics {
			if value, logged := m.Further[name]; logged {
				values = append(values, value)
			}
		}
		fmt.Fprint(t, label(name))
		for _, value := range []float64{values[0], values[len(values)-1], slices.Min(values), slices.Max(values)} {
			fmt.Fprint(t, "\t", metricValue(name, value))
		}
		fmt.Fprintf(t, "\t%s\n", count(len(values)))
	}
	t.Flush()
}

func metricValue(name string, value float64) string {
	if strings.HasSuffix(name, "_bytes") {
		return gibibytes(value)
	}
	return fmt.Sprintf("%.5g", value)
}

// label quotes a name that could steer the terminal or break a table.
func label(name string) string {
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}

// CSV writes every entry, with the columns of the JSON and no rounding. With several runs, the first column names them.
func CSV(w io.Writer, histories ...NamedHistory) error {
	names := slices.Concat(run.Figures, []string{"eval_loss"}, furtherNames(histories))
	header := []string{"run", "step"}
	for _, name := range names {
		header = append(header, notFormula(label(name)))
	}
	rows := [][]string{header}
	for _, h := range histories {
		for _, m := range h.Metrics {
			row := []string{h.Name, strconv.Itoa(m.Step)}
			for _, name := range names {
				row = append(row, exact(m.Value(name)))
			}
			rows = append(rows, row)
		}
	}
	if len(histories) == 1 {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

func exact(value *float64) string {
	if value == nil {
		return ""
	}
	return strconv.FormatFloat(*value, 'g', -1, 64)
}

// notFormula keeps a spreadsheet from running a cell.
func notFormula(cell string) string {
	if strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 {
		return "'" + cell
	}
	return cell
}
