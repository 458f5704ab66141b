package rules

import (
	"fmt"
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

// Content is a root at one resourceVersion. It is kept as JSON, which takes a fraction of the memory of the decoded
// object. It caches the result of each expression, so that an edit of the rules does not decode every root again.
//
// +kubebuilder:object:generate=false
type Content struct {
	JSON []byte

	outcomes sync.Map // The keys are the sources of expressions, and the values are outcomes.
}

type outcome struct {
	holds bool
	err   error
}

// Decode returns a copy of the root's fields.
func (c *Content) Decode() (map[string]any, error) {
	var fields map[string]any
	err := utiljson.Unmarshal(c.JSON, &fields)
	return fields, err
}

func (c *Content) satisfies(e *expression) (bool, error) {
	if known, ok := c.outcomes.Load(e.source); ok {
		return known.(outcome).holds, known.(outcome).err
	}
	fields, err := c.Decode()
	if err != nil {
		return false, err
	}
	holds, err := e.holds(fields)
	c.outcomes.Store(e.source, outcome{holds, err})
	return holds, err
}
