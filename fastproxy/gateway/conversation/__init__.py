"""What carries over between turns: sessions, reasoning signatures, stored responses."""
