package view

import (
	"net/url"
	"testing"
)

func TestListsAreMadeConsistentUnlessTheyNameAVersion(t *testing.T) {
	for asked, want := range map[string]string{
		"":                            "",
		"limit=500&resourceVersion=0": "",
		"resourceVersion=7":           "",
		"limit=5&resourceVersion=7&resourceVersionMatch=NotOlderThan": "limit=5",
		"limit=5&resourceVersion=7":                                   "limit=5&resourceVersion=7",
		"resourceVersion=7&resourceVersionMatch=Exact":                "resourceVersion=7&resourceVersionMatch=Exact",
		"continue=abc&limit=5&resourceVersion=0":                      "continue=abc&limit=5&resourceVersion=0",
		"resourceVersion=junk":                                        "resourceVersion=junk",
	} {
		parameters, err := url.ParseQuery(asked)
		if err != nil {
			t.Fatal(err)
		}
		if makeConsistent(parameters); parameters.Encode() != want {
			t.Errorf("%q goes upstream as %q, want %q", asked, parameters.Encode(), want)
		}
	}
}
