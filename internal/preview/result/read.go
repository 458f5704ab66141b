package result

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// MaxSize is the most bytes that are read from one file.
const MaxSize = 256 << 20

// ReadFile reads a saved result from the named file, or from stdin if the name is "-".
func ReadFile(name string, stdin io.Reader) (*Result, error) {
	if name == "-" {
		return Read("standard input", stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return Read(name, file)
}

// Read reads the output of `shardgate preview -o json` or `-o yaml`, also after a shell or an editor has saved it with a
// byte-order mark, as UTF-16 or with other line ends. It ignores fields that it does not know, but no unknown verdict.
func Read(name string, input io.Reader) (*Result, error) {
	limited := &io.LimitedReader{R: input, N: MaxSize + 1}
	text, err := io.ReadAll(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	if limited.N == 0 {
		return nil, fmt.Errorf("%s is larger than %d MiB: preview fewer namespaces at a time", name, MaxSize>>20)
	}
	result, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not the result of a preview: %w. Save one with `shardgate preview -o json`, without its standard error", name, err)
	}
	return result, nil
}

func parse(text []byte) (*Result, error) {
	var result, further Result
	decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	if err := decoder.Decode(&result); errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty")
	} else if err != nil {
		return nil, err
	}
	// A file that a second run was appended to would otherwise be read as the first, older run.
	if err := decoder.Decode(&further); (err != nil && !errors.Is(err, io.EOF)) || further.Units != nil {
		return nil, errors.New("more text follows the first result")
	}
	if result.Units == nil {
		return nil, errors.New("it has no field units")
	}
	for i, unit := range result.Units {
		if unit.Kind == "" || unit.Name == "" {
			return nil, fmt.Errorf("units[%d] lacks its kind or its name", i)
		}
		if !slices.Contains(Verdicts(), unit.Verdict) {
			return nil, fmt.Errorf("%s has the verdict %q, which is none of %v", unit.Object, unit.Verdict, Verdicts())
		}
	}
	return &result, nil
}
