package analysis

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	placeholder = regexp.MustCompile(`\$\{(?:rollout|rules|from|to)\}`)
	// A comment, or a string or bare placeholder with the regular-expression operator before it, if any.
	queryToken = regexp.MustCompile(`#.*|([=!]~\s*)?("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|` + "`[^`]*`|" + placeholder.String() + `)`)
)

// expand fills the placeholders of a PromQL query. Each name becomes the content of a string, so it cannot change the query.
// After =~ or !~ it is also escaped, so that the pattern matches that name alone.
func expand(query string, subject Subject) string {
	names := map[string]string{"${rollout}": subject.Rollout, "${rules}": subject.ShardRules, "${from}": subject.From, "${to}": subject.To}
	return queryToken.ReplaceAllStringFunc(query, func(token string) string {
		parts := queryToken.FindStringSubmatch(token)
		operator, literal := parts[1], parts[2]
		if !placeholder.MatchString(literal) {
			return token
		}
		if literal[0] == '$' {
			literal = `"` + literal + `"`
		}
		name := func(key string) string {
			if operator != "" {
				return regexp.QuoteMeta(names[key])
			}
			return names[key]
		}
		if literal[0] == '`' { // A raw string has no escapes, so it becomes a quoted one.
			return operator + strconv.Quote(placeholder.ReplaceAllStringFunc(literal[1:len(literal)-1], name))
		}
		return operator + placeholder.ReplaceAllStringFunc(literal, func(key string) string {
			quoted := strconv.Quote(name(key))
			return strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\x27`)
		})
	})
}
