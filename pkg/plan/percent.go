package plan

import (
	"math/big"
	"regexp"
	"strings"
)

// Percent is a decimal number from 0 to 100, kept as text so that arithmetic on it is exact. Empty means unset.
type Percent string

var decimal = regexp.MustCompile(`^(\d{1,3}(\.\d{0,20})?|\.\d{1,20})$`)

func parsePercent(text string) (Percent, bool) {
	text = strings.TrimSpace(strings.TrimSuffix(text, "%"))
	if !decimal.MatchString(text) {
		return "", false
	}
	value, _ := new(big.Rat).SetString(text)
	digits, _ := value.FloatPrec()
	return Percent(value.FloatString(digits)), value.Cmp(big.NewRat(100, 1)) <= 0
}

// Of returns that share of total, rounded down. So n > p.Of(total) exactly when n*100 > p*total.
// If p is unset, Of returns total.
func (p Percent) Of(total int) int {
	if p == "" || p == "100" {
		return total
	}
	share, ok := new(big.Rat).SetString(string(p))
	if !ok {
		return 0
	}
	share.Mul(share, big.NewRat(int64(total), 100))
	return int(new(big.Int).Quo(share.Num(), share.Denom()).Int64())
}
