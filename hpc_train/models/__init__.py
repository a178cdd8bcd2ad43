"""The networks. They map scaled inputs on the finest grid to scaled targets on each level."""
