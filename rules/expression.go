package rules

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/google/cel-go/cel"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apiserver/pkg/cel/environment"
)

// celEnvironment extends the one that Kubernetes uses, so expressions have the same functions and the same cost limit.
var celEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	base := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
	return base.StoredExpressionsEnv().Extend(cel.Variable("self", cel.DynType))
})

// expression is a compiled CEL condition over a root, which it calls self.
type expression struct {
	source  string
	program cel.Program
}

func compileExpression(source string) (*expression, error) {
	env, err := celEnvironment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, fmt.Errorf("does not compile at line %d, column %d: %s: write a CEL condition over self",
			first.Location.Line(), first.Location.Column()+1, first.Message)
	}
	if result := ast.OutputType(); !result.IsAssignableType(cel.BoolType) {
		return nil, fmt.Errorf("gives %s: write a CEL condition, which gives true or false", result)
	}
	program, err := env.Program(ast)
	if err != nil {
		return nil, fmt.Errorf("does not compile: %w", err)
	}
	return &expression{source: source, program: program}, nil
}

func (e *expression) holds(self map[string]any) (bool, error) {
	value, _, err := e.program.Eval(map[string]any{"self": self})
	if err != nil {
		return false, err
	}
	result, ok := value.Value().(bool)
	if !ok {
		return false, fmt.Errorf("it gives %s, not true or false", value.Type().TypeName())
	}
	return result, nil
}

// errNotEvaluated is the answer of a Content that has neither the root's JSON nor the outcome of an expression.
var errNotEvaluated = errors.New("the root has to be read again for this expression")

// Content is what expressions can know of a root at one resourceVersion. With JSON, it evaluates any expression and
// remembers the outcome. Without, it knows only the outcomes that Evaluate has stored, and any other expression fails.
//
// +kubebuilder:object:generate=false
type Content struct {
	JSON []byte

	mu       sync.Mutex // guards outcomes
	outcomes []outcome
}

type outcome struct {
	source string
	holds  bool
	err    error
}

// Decode returns a copy of the root's fields. It fails if there is no JSON.
func (c *Content) Decode() (map[string]any, error) {
	var fields map[string]any
	err := utiljson.Unmarshal(c.JSON, &fields)
	return fields, err
}

// Evaluate stores the outcomes of the matchers' expressions for the root's fields, in place of all earlier ones.
func (c *Content) Evaluate(root map[string]any, matchers []*Matcher) {
	outcomes := make([]outcome, 0, len(matchers))
	for _, matcher := range matchers {
		if e := matcher.expression; e != nil {
			holds, err := e.holds(root)
			outcomes = append(outcomes, outcome{e.source, holds, err})
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outcomes = outcomes
}

func (c *Content) outcomeOf(e *expression) (known outcome, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.outcomes, func(o outcome) bool { return o.source == e.source }); i >= 0 {
		return c.outcomes[i], true
	}
	return outcome{}, false
}

func (c *Content) satisfies(e *expression) (bool, error) {
	if known, found := c.outcomeOf(e); found {
		return known.holds, known.err
	}
	if c.JSON == nil {
		return false, errNotEvaluated
	}
	fields, err := c.Decode()
	if err != nil {
		return false, err
	}
	holds, err := e.holds(fields)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outcomes = append(c.outcomes, outcome{e.source, holds, err})
	return holds, err
}
