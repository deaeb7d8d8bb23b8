package python

import (
	"cmp"
	"encoding/base64"
	"io"
	"math"
	"math/big"
	"slices"
	"strings"
)

// WriteYAML prints a value as Python's yaml.dump does with libyaml, but never writes aliases. Keys are sorted. The
// style is block if block is true, and flow otherwise.
//
// Go's YAML libraries cannot do this job: their layout differs, and they need many times the document's size in memory.
func WriteYAML(w io.Writer, value any, block bool) error {
	y := &yamlWriter{sink: sink{to: w}, flow: !block, spaced: true, orders: map[*Keys][]int{}}
	y.value(value, -1, false)
	y.drain(append(y.b, '\n'))
	return y.err
}

const (
	lineWidth    = 80
	maxSimpleKey = 128
)

type yamlWriter struct {
	sink
	b          []byte
	flow       bool
	column     int
	spaced     bool            // the next token needs no space before it
	hasContent bool            // the line has more than indentation and the indicators -, ? and :
	orders     map[*Keys][]int // caches the results of order
}

// value prints a value. outer is the indentation of the enclosing list or dict, or -1 for the top-level value.
func (y *yamlWriter) value(value any, outer int, inDict bool) {
	indent := outer + 2
	if outer < 0 && !y.flow {
		indent = 0
	} else if outer < 0 {
		indent = 2
	}
	switch v := value.(type) {
	case *Dict:
		if y.flow || len(v.values) == 0 {
			y.flowDict(v, indent)
		} else {
			y.blockDict(v, indent)
		}
	case []any:
		switch {
		case y.flow || len(v) == 0:
			y.flowList(v, indent)
		case inDict && y.hasContent:
			y.blockList(v, outer)
		default:
			y.blockList(v, indent)
		}
	default:
		y.scalar(value, indent, false)
	}
}

func (y *yamlWriter) blockList(list []any, indent int) {
	for _, element := range list {
		y.indent(indent)
		y.indicator("-")
		y.value(element, indent, false)
	}
}

func (y *yamlWriter) blockDict(d *Dict, indent int) {
	for _, i := range y.order(d.keys) {
		y.indent(indent)
		if key := d.keys.list[i]; isSimpleKey(key) {
			y.scalar(key, indent, true)
			y.put(":")
		} else {
			y.indicator("?")
			y.scalar(key, indent+2, false)
			y.indent(indent)
			y.indicator(":")
		}
		y.value(d.values[i], indent, true)
	}
}

func (y *yamlWriter) flowList(list []any, indent int) {
	y.word("[")
	y.spaced = true
	for n, element := range list {
		y.flowNext(n, indent)
		y.value(element, indent, false)
	}
	y.put("]")
}

func (y *yamlWriter) flowDict(d *Dict, indent int) {
	y.word("{")
	y.spaced = true
	for n, i := range y.order(d.keys) {
		y.flowNext(n, indent)
		if key := d.keys.list[i]; isSimpleKey(key) {
			y.scalar(key, indent, true)
			y.put(":")
		} else {
			y.word("?")
			y.scalar(key, indent+2, false)
			y.flowNext(0, indent)
			y.word(":")
		}
		y.value(d.values[i], indent, true)
	}
	y.put("}")
}

func (y *yamlWriter) flowNext(n, indent int) {
	if n > 0 {
		y.put(",")
	}
	if y.column > lineWidth {
		y.indent(indent)
	}
}

func (y *yamlWriter) scalar(value any, indent int, isKey bool) {
	switch v := value.(type) {
	case string:
		y.text(v, indent, isKey)
	case float64:
		y.word(YAMLFloat(v))
	case Bytes:
		y.word(`!!binary "` + base64.StdEncoding.EncodeToString([]byte(v)) + `"`)
	case Time:
		if y.flow && strings.Contains(string(v), ":") {
			y.word("! '")
			y.folded(string(v), indent, !isKey)
			y.put("'")
		} else {
			y.word(string(v))
		}
	default:
		y.word(JSONKey(value))
	}
}

// YAMLFloat formats a float for YAML 1.1, which requires a decimal point even with an exponent: 1.0e+20. The text of a
// finite float is also valid JSON.
func YAMLFloat(f float64) string {
	text := floatRepr(f)
	switch {
	case math.IsNaN(f):
		return ".nan"
	case math.IsInf(f, 0):
		return strings.Replace(text, "inf", ".inf", 1)
	case !strings.Contains(text, "."):
		return strings.Replace(text, "e", ".0e", 1)
	}
	return text
}

// isSimpleKey reports whether a key can be written as "key:". A long or multi-line key needs the "? key" form.
func isSimpleKey(key any) bool {
	text, _ := key.(string)
	return len(text) <= maxSimpleKey && (isWord(text) || !strings.ContainsAny(text, lineBreaks))
}

// order returns the indexes of the keys in the order in which to print them. The keys are sorted only if they are all
// strings or all numbers.
func (y *yamlWriter) order(keys *Keys) []int {
	if order, known := y.orders[keys]; known {
		return order
	}
	order, texts, numbers := make([]int, len(keys.list)), 0, 0
	for i, key := range keys.list {
		order[i] = i
		if _, ok := key.(string); ok {
			texts++
		} else if _, ok := number(key); ok {
			numbers++
		}
	}
	switch len(order) {
	case texts:
		slices.SortFunc(order, func(i, j int) int { return strings.Compare(keys.list[i].(string), keys.list[j].(string)) })
	case numbers:
		slices.SortStableFunc(order, func(i, j int) int {
			a, _ := number(keys.list[i])
			b, _ := number(keys.list[j])
			return cmp.Compare(a, b)
		})
	}
	y.orders[keys] = order
	return order
}

func number(scalar any) (float64, bool) {
	if large, ok := scalar.(*big.Int); ok {
		f, _ := large.Float64()
		return f, true
	}
	switch v := Identity(scalar).(type) {
	case int64:
		return float64(v), true
	case float64:
		return v, true
	}
	return 0, false
}

// put writes ASCII text.
func (y *yamlWriter) put(text string) {
	y.b = append(y.b, text...)
	y.column, y.spaced, y.hasContent = y.column+len(text), false, true
}

// word writes ASCII text, after a space if one is needed.
func (y *yamlWriter) word(text string) {
	if !y.spaced {
		y.put(" ")
	}
	y.put(text)
}

// indicator writes the -, ? or : of a block list or dict. A nested list or dict may then start on the same line.
func (y *yamlWriter) indicator(symbol string) {
	y.word(symbol)
	y.hasContent = false
}

func (y *yamlWriter) newLine() {
	if len(y.b) >= bufferSize {
		y.b = y.drain(y.b)
	}
	y.b = append(y.b, '\n')
	y.column, y.spaced, y.hasContent = 0, true, false
}

// indent pads the line with spaces up to a column. It first starts a new line if the current line has content or is
// already past that column.
func (y *yamlWriter) indent(column int) {
	if y.hasContent || y.column > column || (y.column == column && !y.spaced) {
		y.newLine()
	}
	y.b = appendSpaces(y.b, column-y.column)
	y.column, y.spaced = column, true
}
