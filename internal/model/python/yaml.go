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

// WriteYAML prints a value as yaml.dump does with libyaml and without aliases: keys sorted, in block style or in flow
// style. Go's libraries lay a document out differently, and hold all of it in memory many times over.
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
	b      []byte
	flow   bool
	column int
	spaced bool // what comes next needs no space before it
	begun  bool // the line holds more than indentation and the marks of collections
	orders map[*Keys][]int
}

// value prints a value inside a collection that is indented by outer, or -1 at the top.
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
		case inDict && y.begun:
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
		y.mark("-")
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
			y.mark("?")
			y.scalar(key, indent+2, false)
			y.indent(indent)
			y.mark(":")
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

// YAMLFloat writes a float as YAML 1.1 wants it: with a point, also before an exponent. A finite one is JSON too.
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

func isSimpleKey(key any) bool {
	text, _ := key.(string)
	return len(text) <= maxSimpleKey && (isWord(text) || !strings.ContainsAny(text, lineBreaks))
}

// order returns the places of the keys, sorted if they are all strings or all numbers.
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
	y.column, y.spaced, y.begun = y.column+len(text), false, true
}

// word writes ASCII text, after a space if one is needed.
func (y *yamlWriter) word(text string) {
	if !y.spaced {
		y.put(" ")
	}
	y.put(text)
}

// mark writes the sign of a block collection, after which another may start on the same line.
func (y *yamlWriter) mark(sign string) {
	y.word(sign)
	y.begun = false
}

func (y *yamlWriter) newLine() {
	if len(y.b) >= bufferSize {
		y.b = y.drain(y.b)
	}
	y.b = append(y.b, '\n')
	y.column, y.spaced, y.begun = 0, true, false
}

// indent goes to a column, on a new line unless this one is still empty up to there.
func (y *yamlWriter) indent(column int) {
	if y.begun || y.column > column || (y.column == column && !y.spaced) {
		y.newLine()
	}
	y.b = appendSpaces(y.b, column-y.column)
	y.column, y.spaced = column, true
}
