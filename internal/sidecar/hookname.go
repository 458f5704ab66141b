package sidecar

import (
	"fmt"
	"strings"
)

// HookSuffix ends the name of every hook in the Pod webhook's configuration. The API server quotes that name in its errors.
const HookSuffix = ".pods.shardgate.dev"

// HookName names one of the hooks of a ShardRules.
func HookName(rulesName string, index int) string {
	return fmt.Sprintf("%d.%s%s", index, rulesName, HookSuffix)
}

// RulesOfHook returns the name of the ShardRules that a hook belongs to.
func RulesOfHook(hookName string) string {
	_, rulesName, _ := strings.Cut(strings.TrimSuffix(hookName, HookSuffix), ".")
	return rulesName
}
