package python

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// PyYAML infers the type of an unquoted scalar by these rules of YAML 1.1. Go's YAML libraries follow YAML 1.2 instead.
var (
	booleans = map[string]bool{
		"yes": true, "Yes": true, "YES": true, "no": false, "No": false, "NO": false,
		"true": true, "True": true, "TRUE": true, "false": false, "False": false, "FALSE": false,
		"on": true, "On": true, "ON": true, "off": false, "Off": false, "OFF": false,
	}
	intSyntax   = regexp.MustCompile(`^[-+]?(0b[01_]+|0x[\da-fA-F_]+|0[0-7_]*|[1-9][\d_]*(:[0-5]?\d)*)$`)
	floatSyntax = regexp.MustCompile(`^(([-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)([eE][-+]\d+)?` +
		`|[-+]?\d[\d_]*(:[0-5]?\d)+\.[\d_]*|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$`)
	timeSyntax = regexp.MustCompile(`^(\d{4})-(\d\d?)-(\d\d?)` +
		`(?:(?:[Tt]|[ \t]+)(\d\d?):(\d\d):(\d\d)(?:\.(\d*))?(?:[ \t]*(Z|([-+])(\d\d?)(?::(\d\d))?))?)?$`)
)

// implicitTag returns the tag that PyYAML infers for an unquoted scalar.
func implicitTag(text string) string {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return "!!null"
	case "=", "<<":
		return "!!value"
	}
	if _, ok := booleans[text]; ok {
		return "!!bool"
	}
	switch {
	case !strings.ContainsAny(text[:1], "+-.0123456789"):
	case strings.Count(text, ".") > 1: // skips the regexps for IP addresses and versions, which are very common
	case intSyntax.MatchString(text):
		return "!!int"
	case floatSyntax.MatchString(text):
		return "!!float"
	case len(text) >= len(time.DateOnly) && timeSyntax.MatchString(text):
		return "!!timestamp"
	}
	return "!!str"
}

// Scalar converts a YAML scalar to the value that PyYAML would give. An error never quotes the text, which may be a
// password.
func Scalar(n *yaml.Node) (value any, err error) {
	if n.Kind != yaml.ScalarNode {
		return nil, errors.New("expected a single value, not a list or a map; quote text that starts with { or [")
	}
	tag, text := n.Tag, n.Value
	if n.Style == 0 {
		tag = implicitTag(text)
	}
	ok := true
	switch tag {
	case "!!null":
	case "!!str":
		value = text
	case "!!bool":
		value, ok = booleans[strings.ToLower(text)]
	case "!!int":
		value, ok = parseInt(text)
	case "!!float":
		value, ok = parseFloat(text)
	case "!!timestamp":
		value, ok = parseTimestamp(text)
	case "!!binary":
		data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
		value, ok = Bytes(data), err == nil
	case "!!value":
		return nil, fmt.Errorf("YAML 1.1 reserves a bare %s; quote it", text)
	default:
		return nil, errors.New("unknown YAML tag; quote text that starts with an exclamation mark")
	}
	if !ok {
		return nil, fmt.Errorf("not a valid %s; quote it if it is text", tag[2:])
	}
	return value, nil
}

func cutSign(text string) (digits string, negative bool) {
	digits, negative = strings.CutPrefix(strings.ReplaceAll(text, "_", ""), "-")
	return strings.TrimPrefix(digits, "+"), negative
}

// parseInt parses a YAML 1.1 integer. Digits separated by colons, as in 1:30, are in base 60.
func parseInt(text string) (any, bool) {
	digits, negative := cutSign(text)
	base := 0 // the prefix, such as 0x, decides the base
	if strings.Contains(digits, ":") {
		base = 10
	}
	if n, err := strconv.ParseInt(text, 0, 64); err == nil {
		return n, true
	}
	total := new(big.Int)
	for place := range strings.SplitSeq(digits, ":") {
		n, ok := new(big.Int).SetString(place, base)
		if !ok {
			return nil, false
		}
		total.Add(total.Mul(total, big.NewInt(60)), n)
	}
	if negative {
		total.Neg(total)
	}
	return narrow(total), true
}

func parseFloat(text string) (total float64, ok bool) {
	digits, negative := cutSign(strings.ToLower(text))
	if digits == ".inf" || digits == ".nan" {
		digits = digits[1:]
	}
	places, weight := strings.Split(digits, ":"), 1.0
	for i := len(places) - 1; i >= 0; i-- { // add in PyYAML's order, to get the same rounding
		n, err := strconv.ParseFloat(places[i], 64)
		if err != nil && !errors.Is(err, strconv.ErrRange) {
			return 0, false
		}
		total, weight = total+float64(n*weight), weight*60
	}
	if negative {
		total = math.Copysign(total, -1)
	}
	return total, true
}

func parseTimestamp(text string) (Time, bool) {
	m := timeSyntax.FindStringSubmatch(text)
	if m == nil {
		return "", false
	}
	out, layout := fmt.Sprintf("%s-%02s-%02s", m[1], m[2], m[3]), time.DateOnly
	if m[4] != "" {
		out, layout = fmt.Sprintf("%s %02s:%s:%s", out, m[4], m[5], m[6]), time.DateTime
	}
	if _, err := time.Parse(layout, out); err != nil {
		return "", false
	}
	if micro := (m[7] + "000000")[:6]; micro != "000000" {
		out += "." + micro
	}
	if m[8] != "" {
		zone := fmt.Sprintf("%s%02s:%02s", cmp.Or(m[9], "+"), m[10], m[11])
		out += strings.Replace(zone, "-00:00", "+00:00", 1)
	}
	return Time(out), true
}

// Decimal parses decimal digits with an optional sign, as Python's int does.
func Decimal(digits string) any {
	n, _ := new(big.Int).SetString(digits, 10)
	return narrow(n)
}

// narrow returns n as an int64 if it fits.
func narrow(n *big.Int) any {
	if n.IsInt64() {
		return n.Int64()
	}
	return n
}
