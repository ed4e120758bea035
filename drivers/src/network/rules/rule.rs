//! Builds one nftables rule as data, so that no value can be read as syntax.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hostler_model::kinds::Protocol;
use hostler_model::value::{ByteSize, Family, MacAddr};
use ipnet::IpNet;
use nftables::expr::{
    self, BinaryOperation, CT, CTDir, Exthdr, Fib, FibFlag, FibResult, Meta, MetaKey, NamedExpression,
    Payload, PayloadBase, PayloadField, PayloadRaw, SetItem,
};
use nftables::stmt::{
    CTCount, Counter, JumpTarget, Limit, Mangle, Match, Meter, NAT, Operator, Statement, VerdictMap,
};

pub type Expression = expr::Expression<'static>;

pub const IIFNAME: Expression = meta(MetaKey::Iifname);
pub const OIFNAME: Expression = meta(MetaKey::Oifname);
pub const L4PROTO: Expression = meta(MetaKey::L4proto);

pub const fn meta(key: MetaKey) -> Expression {
    Expression::Named(NamedExpression::Meta(Meta { key }))
}

/// A field of a packet's header, such as `ip daddr`.
pub fn header(protocol: &'static str, field: &'static str) -> Expression {
    let field = PayloadField { protocol: protocol.into(), field: field.into() };
    Expression::Named(NamedExpression::Payload(Payload::PayloadField(field)))
}

/// The source address of a packet of this family.
pub fn saddr(family: Family) -> Expression {
    header(ip(family), "saddr")
}

pub fn daddr(family: Family) -> Expression {
    header(ip(family), "daddr")
}

/// What nftables calls the family's header, and its type of frame.
pub fn ip(family: Family) -> &'static str {
    match family {
        Family::V4 => "ip",
        Family::V6 => "ip6",
    }
}

/// A field of IPv6's fragment header, or else whether a packet has one.
pub fn fragment_header(field: Option<&'static str>) -> Expression {
    Expression::Named(NamedExpression::Exthdr(Exthdr {
        name: "frag".into(),
        field: field.map(Into::into),
        offset: None,
    }))
}

/// Bits of the transport header or of what follows it, for which nftables has no name.
pub const fn transport_bits(offset: u32, len: u32) -> Expression {
    Expression::Named(NamedExpression::Payload(Payload::PayloadRaw(PayloadRaw {
        base: PayloadBase::TH,
        offset,
        len,
    })))
}

pub fn masked(field: Expression, mask: impl Value) -> Expression {
    Expression::BinaryOperation(Box::new(BinaryOperation::AND(field, mask.expression())))
}

pub fn with_bits(field: Expression, bits: u32) -> Expression {
    Expression::BinaryOperation(Box::new(BinaryOperation::OR(vec![field, bits.expression()])))
}

/// A fact about the packet's connection.
pub fn ct(key: &'static str) -> Expression {
    Expression::Named(NamedExpression::CT(CT { key: key.into(), family: None, dir: None }))
}

/// A field of the connection's first packet, from before any address was translated.
pub fn ct_original(key: &'static str) -> Expression {
    Expression::Named(NamedExpression::CT(CT { key: key.into(), family: None, dir: Some(CTDir::Original) }))
}

/// What the host's routes make of the packet's destination, such as `local`.
pub fn destination_type() -> Expression {
    Expression::Named(NamedExpression::Fib(Fib { result: FibResult::Type, flags: [FibFlag::Daddr].into() }))
}

pub fn concat<const N: usize>(parts: [Expression; N]) -> Expression {
    Expression::Named(NamedExpression::Concat(parts.into()))
}

pub fn range(first: impl Value, last: impl Value) -> Expression {
    Expression::Range(Box::new(expr::Range { range: [first.expression(), last.expression()] }))
}

/// What a field can be compared with.
pub trait Value {
    fn expression(self) -> Expression;
}

impl Value for Expression {
    fn expression(self) -> Expression {
        self
    }
}

impl Value for u32 {
    fn expression(self) -> Expression {
        Expression::Number(self)
    }
}

impl Value for u16 {
    fn expression(self) -> Expression {
        Expression::Number(self.into())
    }
}

impl Value for IpNet {
    fn expression(self) -> Expression {
        let prefix = expr::Prefix { addr: Box::new(self.addr().expression()), len: self.prefix_len().into() };
        Expression::Named(NamedExpression::Prefix(prefix))
    }
}

impl<T: Value + Clone> Value for &T {
    fn expression(self) -> Expression {
        self.clone().expression()
    }
}

macro_rules! spelt_as_text {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn expression(self) -> Expression {
                Expression::String(self.to_string().into())
            }
        }
    )*};
}
spelt_as_text!(&'static str, String, IpAddr, Ipv4Addr, Ipv6Addr, MacAddr, Protocol);

#[derive(Clone, Default)]
pub struct Rule {
    statements: Vec<Statement<'static>>,
    /// nftables has no empty set. A rule that needs one matches no packet, so it is left out of its chain.
    has_empty_set: bool,
}

pub fn rule() -> Rule {
    Rule::default()
}

impl Rule {
    /// `None` for a rule that could match no packet.
    pub fn into_statements(self) -> Option<Vec<Statement<'static>>> {
        (!self.has_empty_set).then_some(self.statements)
    }

    fn then(mut self, statement: Statement<'static>) -> Self {
        self.statements.push(statement);
        self
    }

    fn compare(self, left: Expression, op: Operator, right: impl Value) -> Self {
        self.then(Statement::Match(Match { left, right: right.expression(), op }))
    }

    fn set_of(&mut self, items: impl Iterator<Item = SetItem<'static>>) -> Expression {
        let items: Vec<_> = items.collect();
        self.has_empty_set |= items.is_empty();
        Expression::Named(NamedExpression::Set(items))
    }

    pub fn equals(self, field: Expression, value: impl Value) -> Self {
        self.compare(field, Operator::EQ, value)
    }

    pub fn differs(self, field: Expression, value: impl Value) -> Self {
        self.compare(field, Operator::NEQ, value)
    }

    pub fn one_of(mut self, field: Expression, values: impl IntoIterator<Item = impl Value>) -> Self {
        let set = self.set_of(values.into_iter().map(|value| SetItem::Element(value.expression())));
        self.equals(field, set)
    }

    /// The same without a set where one value does, since the kernel lists every set for each transaction.
    pub fn among<T: Value>(self, field: Expression, mut values: Vec<T>) -> Self {
        match values.len() {
            1 => self.equals(field, values.remove(0)),
            _ => self.one_of(field, values),
        }
    }

    pub fn none_of(self, field: Expression, values: impl IntoIterator<Item = impl Value>) -> Self {
        let items: Vec<_> = values.into_iter().map(|value| SetItem::Element(value.expression())).collect();
        if items.is_empty() {
            self
        } else {
            self.differs(field, Expression::Named(NamedExpression::Set(items)))
        }
    }

    pub fn in_set(self, field: Expression, name: &str) -> Self {
        self.equals(field, format!("@{name}"))
    }

    /// Adds the conditions and the actions of another rule.
    pub fn and(mut self, other: &Self) -> Self {
        self.statements.extend_from_slice(&other.statements);
        self.has_empty_set |= other.has_empty_set;
        self
    }

    /// For a field of bits, such as a connection's state.
    pub fn has_flag(self, field: Expression, flag: &'static str) -> Self {
        self.compare(field, Operator::IN, flag)
    }

    /// Matches ICMP and ICMPv6.
    pub fn icmp(self) -> Self {
        self.one_of(L4PROTO, [nix::libc::IPPROTO_ICMP, nix::libc::IPPROTO_ICMPV6].map(i32::cast_unsigned))
    }

    pub fn tcp_or_udp(self) -> Self {
        self.one_of(L4PROTO, [Protocol::Tcp, Protocol::Udp])
    }

    /// Counts the connections for each value of `key` in the meter of this name.
    pub fn has_more_connections(self, meter: &'static str, key: Expression, limit: u32) -> Self {
        let count = Statement::CTCount(CTCount { val: limit.expression(), inv: Some(true) });
        self.then(Statement::Meter(Meter { name: meter.into(), key, stmt: Box::new(count) }))
    }

    /// Counts the connections that come by this very rule.
    pub fn counts_more_connections(self, limit: u32) -> Self {
        self.then(Statement::CTCount(CTCount { val: limit.expression(), inv: Some(true) }))
    }

    /// Matches what is past so many bytes in a second. A second's worth may pass at once.
    pub fn exceeds(self, bandwidth: ByteSize) -> Self {
        let (rate, unit) = match u32::try_from(bandwidth.0) {
            Ok(bytes) => (bytes, "bytes"),
            Err(_) => (u32::try_from(bandwidth.0 >> 10).unwrap_or(u32::MAX), "kbytes"),
        };
        let (rate_unit, per) = (Some(unit.into()), Some("second".into()));
        self.then(Statement::Limit(Limit {
            rate,
            rate_unit,
            per,
            burst: None,
            burst_unit: None,
            inv: Some(true),
        }))
    }

    pub fn accept(self) -> Self {
        self.then(Statement::Accept(None))
    }

    pub fn drop(self) -> Self {
        self.then(Statement::Drop(None))
    }

    pub fn jump(self, chain: impl Into<String>) -> Self {
        self.then(Statement::Jump(JumpTarget { target: chain.into().into() }))
    }

    /// For each value of `field` in `chains`, jumps to the chain that comes with it.
    pub fn jump_by(mut self, field: Expression, chains: impl Iterator<Item = (impl Value, String)>) -> Self {
        let jump = |(value, chain): (_, String)| {
            let verdict = expr::Verdict::Jump(JumpTarget { target: chain.into() });
            SetItem::Mapping(Value::expression(value), Expression::Verdict(verdict))
        };
        let data = self.set_of(chains.map(jump));
        self.then(Statement::VerdictMap(VerdictMap { key: field, data }))
    }

    pub fn set(self, field: Expression, value: impl Value) -> Self {
        self.then(Statement::Mangle(Mangle { key: field, value: value.expression() }))
    }

    pub fn count(self, counter: String) -> Self {
        self.then(Statement::Counter(Counter::Named(counter.into())))
    }

    pub fn notrack(self) -> Self {
        self.then(Statement::Notrack)
    }

    pub fn dnat(self, address: IpAddr, port: Option<u16>) -> Self {
        self.then(Statement::DNAT(Some(nat(Some(address), port.map(Value::expression)))))
    }

    pub fn snat(self, address: IpAddr) -> Self {
        self.then(Statement::SNAT(Some(nat(Some(address), None))))
    }

    pub fn masquerade(self, ports: Option<Expression>) -> Self {
        self.then(Statement::Masquerade(ports.map(|ports| nat(None, Some(ports)))))
    }
}

fn nat(address: Option<IpAddr>, port: Option<Expression>) -> NAT<'static> {
    NAT { addr: address.map(Value::expression), family: None, port, flags: None }
}
