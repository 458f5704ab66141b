//go:build linux

// Firewall does for one Pod what a network plugin does for a NetworkPolicy that allows no egress. The test node has no such plugin.
package main

import (
	"log"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

func main() {
	connection, err := nftables.New()
	if err != nil {
		log.Fatal(err)
	}
	table := connection.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "policy"})
	chain := connection.AddChain(&nftables.Chain{Table: table, Name: "output", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityFilter})
	// This drops the first packet of each TCP connection that leaves the Pod. The kubelet's probes are still answered.
	const register, tcp, flagsOffset, syn, ack = 1, 6, 13, 0x02, 0x10
	connection.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: register},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: []byte("lo\x00")},
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register},
		&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: []byte{tcp}},
		&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1, DestRegister: register},
		&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: 1, Mask: []byte{syn | ack}, Xor: []byte{0}},
		&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: []byte{syn}},
		&expr.Verdict{Kind: expr.VerdictDrop},
	}})
	if err := connection.Flush(); err != nil {
		log.Fatal(err)
	}
}
